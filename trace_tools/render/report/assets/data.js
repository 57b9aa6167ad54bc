// The figures and sentences that Python packed into the page.

/** @type {Page} */
export let page;

/** Fills `page`. No other module may read it before this has finished. */
export async function unpack() {
  const packed = atob(document.getElementById("data")?.textContent ?? "");
  const bytes = Uint8Array.from(packed, (character) => character.charCodeAt(0));
  page = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

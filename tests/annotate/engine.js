// Runs the Perfetto UI's own trace processor (WebAssembly) under Node: RPC bytes in on stdin, out on stdout.
const fs = require('fs'), path = require('path'), vm = require('vm');
const {argv, stdin, stdout} = process;
const read = name => fs.readFileSync(path.join(argv[2], path.basename(name)));

// Optimizing the WebAssembly takes two seconds of CPU, which is more than it saves on any of our traces.
require('v8').setFlagsFromString('--no-wasm-tier-up --no-wasm-dynamic-tiering');

// The bundle expects to be a web worker, and takes another way if it sees Node's `process`.
Object.assign(globalThis, {
  self: globalThis,
  location: {href: 'http://127.0.0.1/engine_bundle.js'},
  importScripts() {},
  WorkerGlobalScope: class {},
  XMLHttpRequest: class {
    open(_, url) { this.url = url; }
    send() { this.status = 200; this.response = new Uint8Array(read(this.url)).buffer; }
  },
  fetch: undefined,
  process: undefined,
});
console.log = console.debug = console.warn = console.error;
vm.runInThisContext(read('engine_bundle.js').toString());
const port = {postMessage: bytes => stdout.write(Buffer.from(bytes))};
self.onmessage({data: port});
stdin.on('data', chunk => port.onmessage({data: new Uint8Array(chunk)}));

// What the Python files beside this folder put into a page.

interface Page {
  subtitle: string;
  notices: string[];
  /** Sentences and tables, by the id of the element that shows them. */
  parts: Record<string, Block[]>;
  bars: Bar[];
  categories: { name: string; time_ns: number; view: Partial<View> }[];
  findings: { message: string; advice: string | null; view: Partial<View> }[];
  warnings: { code: string; meaning: string; advice: string }[];
  /** How the view that the page opens with differs from a blank one. */
  start: Partial<View>;
  trees: TreeData[];
  /** Everything else refers to a kernel by its place in this list. */
  kernels: [short: string, full: string][];
  timelines: StepTimeline[];
  replays: Replays | null;
  roofline: Roofline | null;
  heat_map: HeatMap | null;
}

/** All that the reader can change. It is kept in the address. */
interface View {
  /** These three choose the tree. */
  by: string;
  basis: string;
  fold: boolean;
  columns: string;
  flat: boolean;
  search: string;
  /** The heading of the column that the table is sorted by. */
  sort: string;
  reverse: boolean;
  /** The row that fills the flame graph, and the selected one or -1. */
  zoom: number;
  row: number;
  /** Which rows are open: "largest", "all" or "none", except those in `toggled`, as in "3.17". */
  opening: string;
  toggled: string;
  rank: string;
  /** The figure that a link leads to: a heading in the selected row, or the id of an element elsewhere. */
  cell: string;
  mark: string;
  /** The place: `y` pixels down the section `at`, with the table scrolled by `top` rows. */
  at: string;
  y: number;
  top: number;
}

type Block = Sentence | Table;

interface Sentence {
  text: string;
  style: string;
  view?: Partial<View>;
}

interface Table {
  /** If it has this title, the table opens only when that is clicked. */
  closed?: string;
  headings: string[];
  rows: { name: string; cells: string[]; depth: number; style: string; view?: Partial<View>; full?: string }[];
}

interface Bar {
  name: string;
  elapsed_ns: number;
  /** The time that the bar's whole width stands for. */
  scale_ns: number;
  parts: [name: string, ns: number][];
}

/** A list for each figure, with an item for each row. Row 0 is the root, and a parent comes before its children. */
interface TreeData {
  by: string;
  /** What its times are, as in "per decode step", or for a diff "before" or "after". */
  basis: string;
  fold: boolean;
  /** Its times and its numbers of events are sums, which the script divides by this many steps. */
  mean_of: number;
  /** What its reader could mistake. */
  notes: string;
  /** What the width of a frame means. */
  caption: string;
  name: string[];
  parent: number[];
  time_ns: number[];
  self_ns: number[];
  /** The kernels at exactly each row. In a diff, the two figures are the times before and after. */
  kernels: [kernel: number, events: number, time_ns: number][][];
  column_sets: ColumnSet[];
  /** For how many labels each folded row stands. */
  instances?: number[];
  /** By row: the instance that stands out. */
  remarks?: Record<number, Sentence | undefined>;
  /** In an unfolded tree: each row's place in the folded one. */
  folded_row?: number[];
  diff?: { before_ns: (number | null)[]; after_ns: (number | null)[]; verdict: string[] };
}

interface ColumnSet {
  key: string;
  title: string;
  caption: string;
  /** Whether it replaces the set with the same key when the table is flat. */
  flat: boolean;
  columns: Column[];
}

interface Column {
  heading: string;
  cells: string[];
  /** What to sort by. A column of words has none. */
  values: (number | null)[] | null;
}

interface StepTimeline {
  caption: string;
  length_ns: number;
  labels: { level: number; name: string; path: string; start: number; end: number; backward: boolean }[];
  kernels: [category: string, name: string, events: number, start: number, end: number][];
}

interface Replays {
  graphs: string[];
  series: { rank: number; graph: number; number: number[]; duration: number[]; partial: boolean[] }[];
}

interface Roofline {
  /** In the order of the rows of the table below the plot. */
  points: { name: string; shape: string; time_ns: number; flops: number; bytes: number }[];
  /** The card's limits: bytes per second, and FLOPs per second by precision. */
  bandwidth: number;
  roofs: [precision: string, flops: number][];
}

interface HeatMap {
  heading: string;
  ranks: number[];
  straggler: number | null;
  /** In a row of waits, it is the rank with the least time that holds up the others. */
  rows: { name: string; view: Partial<View> | null; is_wait: boolean; times_ns: number[] }[];
}

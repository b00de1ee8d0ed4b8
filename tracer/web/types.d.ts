// What the server hands the scripts; tracer/src/render/html/ makes it. Times are milliseconds since 1970.

export interface Period {
  from: number;
  to: number;
}

/** A time for which records may be missing, and why. */
export interface Blind extends Period {
  text: string;
}

/** The overview's activity. Each layer counts requests in equal slices of the period. */
export interface Chart extends Period {
  layers: { label: string; colour: string; counts: number[] }[];
  blind: Blind[];
}

/** `writer` and `action` are places in the picture's lists. */
export type Mark = [tick: number, writer: number, action: number, count: number];

export interface Lane {
  /** In order of time. */
  marks: Mark[];
  /** One for each mark, unless the picture is counted. */
  details: { record: string; text: string }[];
  /** The fights and bursts that it is a part of. */
  bands: [from: number, to: number][];
}

export interface Picture extends Period {
  /** The latest time that records can reach. */
  present: number;
  /** A mark's time is `from` and so many ticks of this length. */
  tick: number;
  /** A mark stands for all like requests within its tick. */
  isCounted: boolean;
  writers: { label: string; colour: string }[];
  /** `path` is the mark's outline, as SVG spells it. */
  actions: { word: string; path: string }[];
  lanes: Lane[];
  blind: Blind[];
}

/** What a picture may ask of the page. */
export interface Host {
  /** The zone in which times are shown. */
  zone: string;
  /** It is aborted when the answer is replaced. */
  signal: AbortSignal;
  /** Keeps the answer from being replaced while the user is in the middle of a gesture. */
  hold(): void;
  /** Ends that with the period as it was, or with a new one. A period with no end reaches to the present. */
  release(period?: { from: number; to?: number }): void;
}

declare global {
  interface Window {
    trustedTypes?: {
      createPolicy(name: string, rules: { createHTML(html: string): string }): { createHTML(html: string): string };
    };
  }
}

/** One guard of the product's, with the edit that removes it, and a seed that is known to notice. */
export interface Guard {
  name: string;
  /** File under `shared/`, the text to find there, and what to put in its place. */
  edits: [file: string, find: string, replacement: string][];
  /** Tried first. A change to the product can move it, and the search then goes on from seed 1. */
  seed: number;
  /** The search passes over the seeds that lack any of these. `traitsOf` names them. */
  needs?: string[];
}

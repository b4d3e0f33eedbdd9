import { AsyncLocalStorage } from "node:async_hooks";

/** The piece of work, or the save, that the running code belongs to. One store serves for both, since each has a cost. */
export const scope = new AsyncLocalStorage<object | undefined>();

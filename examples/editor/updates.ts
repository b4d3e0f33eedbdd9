// A Yjs document in a session's storage: a snapshot, and the updates since.
import type { SessionStorage } from "tenure";
import { applyUpdate, type Doc, encodeStateAsUpdate } from "yjs";

/** Updates that come to less than this are not worth compacting. */
const FEW_BYTES = 16_384;

/** Fills the document from storage, and gives the function that stores each later update. */
export function loadDocument(storage: SessionStorage, document: Doc): (update: Uint8Array) => void {
  const snapshot = storage.get<Uint8Array>("snapshot");
  const updates = storage.entries<Uint8Array>("update:").map(([, update]) => update);
  document.transact(() => {
    for (const update of snapshot ? [snapshot, ...updates] : updates) applyUpdate(document, update);
  });

  let count = updates.length;
  // Compacting only when the updates outweigh the snapshot keeps the rewriting in proportion to the typing.
  let roomBytes = Math.max(FEW_BYTES, snapshot?.length ?? 0) - updates.reduce((sum, { length }) => sum + length, 0);

  /** There is no `await` here, so a crash leaves either the old snapshot with its updates, or the new one. */
  function compact(): void {
    const whole = encodeStateAsUpdate(document);
    storage.set("snapshot", whole);
    for (const [name] of storage.entries("update:")) storage.delete(name);
    count = 0;
    roomBytes = Math.max(FEW_BYTES, whole.length);
  }

  return (update) => {
    roomBytes -= update.length;
    if (roomBytes < 0) compact();
    else storage.set(`update:${String(count++).padStart(9, "0")}`, update);
  };
}

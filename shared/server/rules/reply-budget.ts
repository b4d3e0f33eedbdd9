/** Lambda's reply may be 6 MB, and an HTTP reply is JSON inside JSON, where the escapes can double its size. */
const ENTRY_BYTES_PER_REPLY = 2.5 * 1024 * 1024;

/** Room in one reply. The largest record fits by itself. */
export class ReplyBudget {
  private leftBytes = ENTRY_BYTES_PER_REPLY;

  /** Takes room for the entry, if there is enough. */
  take(entry: unknown): boolean {
    const bytes = Buffer.byteLength(JSON.stringify(entry));
    if (bytes > this.leftBytes) return false;
    this.leftBytes -= bytes;
    return true;
  }
}

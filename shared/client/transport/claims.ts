import { LATEST_LANDING_MS } from "../../contract/limits.ts";
import type { OperationName } from "../../contract/operations.ts";
import { Countdown } from "../../runtime/countdown.ts";
import type { Runtime } from "../../runtime/runtime.ts";

/** Far longer than an index usually lags. */
const INDEX_LAG_MS = 60_000;
const CLAIMING: readonly OperationName[] = [
  "createRecord",
  "storeRecord",
  "claimRecord",
  "tryAdoptRecord",
  "tryAdoptRecords",
  "acquireLease",
];

/** Whether a client's nodes could have something that the owner index does not show yet. */
export class RecentClaims {
  private underWay = 0;
  private latest: Countdown | undefined;

  constructor(private readonly runtime: Runtime) {}

  get hasAny(): boolean {
    return this.underWay > 0 || (this.latest?.remainingMs ?? 0) > 0;
  }

  /** For a call that can make its node an owner or a holder, it gives the function to call when that has ended. */
  begin(name: OperationName): ((isInDoubt: boolean) => void) | undefined {
    if (!CLAIMING.includes(name)) return undefined;
    this.underWay++;
    return (isInDoubt) => {
      this.underWay--;
      this.add(isInDoubt);
    };
  }

  add(mayLandLater: boolean): void {
    const forMs = mayLandLater ? LATEST_LANDING_MS : INDEX_LAG_MS;
    if (forMs > (this.latest?.remainingMs ?? 0)) this.latest = Countdown.start(this.runtime, forMs);
  }
}

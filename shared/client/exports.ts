/** What both entry points export, apart from their own `connect`. */
export { type ErrorCode, TenureError, type WireError } from "../contract/errors.ts";
export type { Input, OperationName, Result } from "../contract/operations.ts";
export type {
  AdoptionOutcome,
  ClaimOutcome,
  EpochEnding,
  Exit,
  Lease,
  NodeInfo,
  NodeRef,
  NodeState,
  OwnerChange,
  OwnershipRecord,
  Queue,
  QueueKind,
  Ticket,
} from "../contract/shapes.ts";
export type { Clock, Runtime } from "../runtime/runtime.ts";
export { type Leasing, MissedHeartbeatError } from "./adapters/leasing.ts";
export type { Locker, LockerOptions } from "./adapters/locker.ts";
export { type LockId, LockingError, PermanentLockingError, TemporaryLockingError } from "./adapters/locker-errors.ts";
export type { Member, View } from "./cluster/view.ts";
export type { Failover, FailoverOptions } from "./failover/failover.ts";
export type { Drained, DrainOptions } from "./handover/drain.ts";
export type { HeldRecord, HoldChanges, NotHeld } from "./holds/held-record.ts";
export type { HoldExistingOptions, HoldOptions } from "./holds/holds.ts";
export type { NotAcquired } from "./locks/acquire.ts";
export type { HeldLease } from "./locks/held-lease.ts";
export type { PermitOption, ReadWriteLock, Semaphore } from "./locks/methods.ts";
export type { LeaseCallback, LeaseOptions, NodeLeaseOptions, Tried, WaitOption } from "./locks/options.ts";
export type { LeasesCallback } from "./locks/several.ts";
export type { LeaveOptions, NodeEvents, TenureNode } from "./node.ts";
export type { ClientOptions, JoinOptions } from "./options.ts";
export { BackgroundWriteError, type BackgroundWrites } from "./records/background.ts";
export type { Adoption, Conflict, Deleted, Written } from "./records/results.ts";
export { type LossKind, type Session, type SessionHooks, SessionLostError } from "./sessions/hooks.ts";
export type { RebalanceOptions } from "./sessions/rebalancer.ts";
export type { NewSession, RunResult } from "./sessions/seeker.ts";
export type { RunOptions, SessionOptions, Sessions } from "./sessions/sessions.ts";
export type { StoredSession } from "./storage/methods.ts";
export type { SessionStorage, SessionTimers, StoredValues, When } from "./storage/storage.ts";
export type { Tenure } from "./tenure.ts";
export type { CallOptions } from "./transport/caller.ts";
export type { CallMessage, HandOverMessage, RetryMessage, StateMessage } from "./transport/diagnostics.ts";
export type { CredentialSource, Credentials } from "./transport/signer.ts";
export type { PartitionHooks } from "./workers/partitioner.ts";
export type { Partitions } from "./workers/partitions.ts";
export type { SingletonWorker } from "./workers/singleton.ts";
export type { Singletons } from "./workers/singletons.ts";

// Prometheus metrics for Tenure's calls, retries, hand-overs and changes of state. No label holds a key, so they stay few.
import { subscribe, tracingChannel } from "node:diagnostics_channel";
import { Counter, Histogram, register } from "prom-client";
import {
  type CallMessage,
  connect,
  type HandOverMessage,
  type RetryMessage,
  type StateMessage,
  type TenureError,
} from "tenure";

const callSeconds = new Histogram({
  name: "tenure_call_seconds",
  help: "Calls, with their retries",
  labelNames: ["operation", "code"],
});
const retries = new Counter({
  name: "tenure_retries_total",
  help: "Attempts that were repeated",
  labelNames: ["operation", "code"],
});
const handOverSeconds = new Histogram({
  name: "tenure_handover_seconds",
  help: "Hand-overs",
  labelNames: ["reason", "moved"],
});
const states = new Counter({ name: "tenure_states_total", help: "States entered", labelNames: ["kind", "state"] });

const timers = new WeakMap<object, ReturnType<typeof callSeconds.startTimer>>();
const calls = tracingChannel<unknown, CallMessage>("tenure.call");
calls.start.subscribe((message) => timers.set(message as CallMessage, callSeconds.startTimer()));
calls.asyncEnd.subscribe((message) => {
  const { operation, error } = message as CallMessage;
  timers.get(message as CallMessage)?.({ operation, code: error ? ((error as TenureError).code ?? "ABORTED") : "OK" });
});
subscribe("tenure.retry", (message) => {
  const { operation, code } = message as RetryMessage;
  retries.inc({ operation, code });
});
subscribe("tenure.handover", (message) => {
  const { reason, toNodeId, durationMs } = message as HandOverMessage;
  handOverSeconds.observe({ reason, moved: String(toNodeId !== undefined) }, durationMs / 1000);
});
subscribe("tenure.state", (message) => {
  const { kind, state } = message as StateMessage;
  states.inc({ kind, state });
});

const tenure = connect();
const [a, b] = [await tenure.join({ nodeId: "a" }), await tenure.join({ nodeId: "b" })];
const [onA, onB] = [a.sessions(), b.sessions()];
await b.uncordon(); // Resolves once its peers can see that it takes sessions.
await onA.run("room-1", () => {});
await onA.handOver("room-1", "b");
await onB.run("room-1", () => {});
await Promise.all([a.leave(), b.leave()]);
await tenure.close();

// Serve `await register.metrics()` at /metrics.
const lines = (await register.metrics()).split("\n");
console.log(lines.filter((line) => /_count.*(joinCluster|reason="moved")|"session"/.test(line)).join("\n"));

// Prints:
// tenure_call_seconds_count{operation="joinCluster",code="OK"} 2
// tenure_handover_seconds_count{reason="moved",moved="true"} 1
// tenure_states_total{kind="session",state="loading"} 2
// tenure_states_total{kind="session",state="running"} 2
// tenure_states_total{kind="session",state="quiescing"} 2
// tenure_states_total{kind="session",state="moving"} 2
// tenure_states_total{kind="session",state="gone"} 2

import { connect } from "../../shared/client/index.ts";

const [url, nodeId] = process.argv.slice(2);
await connect({ url }).join({ nodeId, heartbeatTimeoutMs: 3_600_000 });
console.log(`joined as ${process.pid}`);
process.on("SIGUSR2", () => process.exit(3));

import { Command } from "commander";
import { number } from "../../local/flags.ts";
import { optionRules } from "../../local/options.ts";
import { stopSignal } from "../../loopback/stopping.ts";
import { startDashboard } from "../ui/server.ts";
import { examples, type Session } from "./session.ts";

export function uiCommand(session: Session): Command {
  return new Command("ui")
    .summary("Serve a live dashboard on this machine.")
    .description("Serve a live dashboard on 127.0.0.1. It calls the deployment with your own credentials.")
    .option("--port <number>", "the port to listen on; 0 takes any free one", number(optionRules.port), 4601)
    .option("--allow-actions", "let the page move, end, cordon, evict and revoke (default: read-only)")
    .addHelpText("after", examples("tenure ui", "tenure ui --name-prefix tenure --profile ops --allow-actions"))
    .action(async ({ port, allowActions: allowsActions = false }: { port: number; allowActions?: boolean }) => {
      const tenure = session.connect();
      const { url, close } = await startDashboard(
        tenure,
        { target: session.target, cluster: session.cluster, allowsActions },
        port,
      );
      const stopped = stopSignal();
      await session.show({ url, allowsActions }, () => [
        `The dashboard is at ${url}`,
        `${allowsActions ? "It can make changes" : "It is read-only"}. The address is a secret, and lasts until Ctrl-C.`,
      ]);
      await stopped;
      await close();
    });
}

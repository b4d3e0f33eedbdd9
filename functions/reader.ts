import { settingsFrom } from "../shared/server/handler/environment.ts";
import { createHandler, type Handler } from "../shared/server/handler/handler.ts";

export const handler: Handler = createHandler("reader", { settings: settingsFrom(process.env) });

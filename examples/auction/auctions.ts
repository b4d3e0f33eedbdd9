// Auctions that close on time, whether their session is running, idle, or on a server that has died.
//   PUT  /auctions/<id>       { "closesInMs": 60000 }           opens one
//   POST /auctions/<id>/bids  { "bidder": "ada", "amount": 5 }  409 unless it is the highest so far, and in time
//   GET  /auctions/<id>
import express, { type Express, type Request } from "express";
import type { Session, TenureNode } from "tenure";
import { routeSessions, type SessionRouter } from "tenure/http";

const LONGEST_MS = 30 * 86_400_000;
/** A late bid leaves the others this long to answer it. */
const ANSWER_MS = 20_000;

interface Bid {
  bidder: string;
  amount: number;
}

/** Your own services. */
export interface Services {
  canPay(bid: Bid): Promise<boolean>;
  announce(news: string): unknown;
}

function viewOf({ storage, timers }: Session): object {
  return { state: storage.get("state"), best: storage.get("best"), closesAt: timers.get("close") };
}

export function auctionsOn(node: TenureNode, { canPay, announce }: Services): { app: Express; router: SessionRouter } {
  const auctions = node.sessions({
    prefix: "auction:",
    // A bid awaits between reading the best and replacing it. This keeps other bids, and the timer, out of that gap.
    serial: true,
    idleMs: 60_000,
    async onTimer({ key, storage }) {
      storage.set("state", "closed");
      // Tenure holds back replies, but not this. A crash just after it rings the timer again, so it may be said twice.
      await storage.flush();
      const [id, best] = [key.slice("auction:".length), storage.get<Bid>("best")];
      await announce(best ? `${id} goes to ${best.bidder} for ${best.amount}` : `${id} had no bids`);
    },
  });

  const router = routeSessions(auctions, {
    keyOf: (request) => request.url?.match(/^\/auctions\/([\w-]+)(?:[/?]|$)/)?.[1]?.replace(/^/, "auction:"),
    create: (request) => request.method === "PUT",
  });
  const auctionOf = (request: Request): Session => router.of(request) as Session;

  // The router comes first, so that it can pass a request on with its body unread.
  const app = express().use(router, express.json());
  app.use((request, response, next) => (router.of(request) ? next() : response.sendStatus(404)));

  app.put("/auctions/:id", (request, response) => {
    const auction = auctionOf(request);
    const inMs = request.body?.closesInMs;
    if (!Number.isInteger(inMs) || inMs < 0 || inMs > LONGEST_MS)
      return response.status(400).json({ error: "closesInMs must be from 0 to 30 days" });
    if (auction.storage.get("state")) return response.status(409).json(viewOf(auction));
    auction.storage.set("state", "open");
    auction.timers.set("close", { inMs });
    response.status(201).json(viewOf(auction));
  });

  app.use((request, response, next) => (auctionOf(request).storage.get("state") ? next() : response.sendStatus(404)));
  app.get("/auctions/:id", (request, response) => response.json(viewOf(auctionOf(request))));

  app.post("/auctions/:id/bids", async (request, response) => {
    const auction = auctionOf(request);
    const { storage, timers } = auction;
    const { bidder, amount } = request.body ?? {};
    if (typeof bidder !== "string" || !Number.isInteger(amount))
      return response.status(400).json({ error: "a bid needs a bidder, and a whole amount" });
    // A timer can ring late, as after a crash, so the time is checked too.
    const leftMs = storage.get("state") === "open" ? (timers.get("close") ?? 0) - Date.now() : 0;
    if (leftMs <= 0 || amount <= (storage.get<Bid>("best")?.amount ?? 0))
      return response.status(409).json(viewOf(auction));
    if (!(await canPay({ bidder, amount }))) return response.status(402).json(viewOf(auction));
    storage.set("best", { bidder, amount });
    if (leftMs < ANSWER_MS) timers.set("close", { inMs: ANSWER_MS });
    response.status(201).json(viewOf(auction));
  });

  return { app, router };
}

/** Whatever Tenure gives a user can go into a log line. */
import { inspect } from "node:util";
import { expect } from "vitest";
import { routeSessions } from "../../shared/http/index.ts";
import { bothTransports, type Fleet } from "../support/fleet.ts";
import { always, everything, loseRequest, throttle, type WireFault } from "../support/wire.ts";

const credentials = { accessKeyId: "AKIDEXAMPLE", secretAccessKey: "SECRET/key", sessionToken: "SECRET+token=" };

/** Every way to print it, down to the deepest hidden field. */
function printed(value: unknown) {
  const deeply = { depth: null, showHidden: true, maxStringLength: null, maxArrayLength: null };
  return [JSON.stringify(value), inspect(value, deeply), inspect(value, { ...deeply, customInspect: false })].join();
}

async function everythingGiven(fleet: Fleet) {
  const { tenure } = await fleet.client({ credentials });
  const node = await tenure.join({ nodeId: "a" });
  return {
    tenure,
    node,
    hold: await node.holdRecord("k"),
    lease: await tenure.takeLease("job"),
    nodeLease: await node.takeLease("bound"),
    background: tenure.background,
    leasing: tenure.leasing(),
    locker: tenure.locker(),
    singletons: node.singletons,
    failover: node.failover({ onAdopt: () => {} }),
    router: routeSessions(node.sessions({ prefix: "room" }), { keyOf: () => "k" }),
    signal: node.signal,
  };
}

/** What AWS answers to a signature that does not match. */
const echoOfRequest: WireFault = async () => ({
  status: 403,
  headers: { "x-amzn-errortype": "InvalidSignatureException" },
  body: JSON.stringify({ message: `should have been\n'POST\nx-amz-security-token:${credentials.sessionToken}\n'` }),
});

bothTransports((test) => {
  test("every object prints briefly, with no secret at any depth", async ({ fleet }) => {
    for (const [name, value] of Object.entries(await everythingGiven(fleet))) {
      expect(printed(value), name).not.toContain("SECRET");
      expect(inspect(value, { depth: null }).length, name).toBeLessThan(800);
      expect(JSON.stringify([value]).length, name).toBeLessThan(600);
    }
  });

  test("the main objects show their public fields", async ({ fleet }) => {
    const { tenure, node, hold, lease } = await everythingGiven(fleet);
    const { token } = hold;
    expect(JSON.parse(JSON.stringify({ tenure, node, hold, lease }))).toEqual({
      tenure: { cluster: "default" },
      node: { cluster: "default", nodeId: "a", epoch: 1, isAlive: true, isLeaving: false },
      hold: { owned: true, outcome: "CREATED", token, isHeld: true, record: hold.record },
      lease: { acquired: true, token: lease.token, isHeld: true, lease: lease.lease },
    });
    expect(inspect(node)).toMatch(/^TenureNode \{\s+cluster: 'default',\s+nodeId: 'a'/);
  });

  test("a node that was spread, or went through JSON, is still a node", async ({ fleet }) => {
    const { tenure, node } = await fleet.member("a");
    for (const [key, copy] of Object.entries({ spread: { ...node }, json: JSON.parse(JSON.stringify(node)) })) {
      expect(await tenure.claimRecord(key, { node: copy })).toMatchObject({ owner: { nodeId: "a", epoch: 1 } });
    }
  });

  test.for(Object.entries({ throttle, loseRequest, echoOfRequest }))(
    "an error after %s holds no secret",
    async ([, fault], { fleet }) => {
      const { tenure, wire } = await fleet.client({ credentials });
      wire.inject(everything, fault, always);
      const error = await fleet.run(tenure.createRecord("k").catch((error) => error));
      expect(error.name).toBe("TenureError");
      expect(printed(error)).not.toContain("SECRET");
    },
  );

  test("an error from the source of credentials keeps its name, code and message, and no more", async ({ fleet }) => {
    const failure = Object.assign(new Error("the vault is sealed"), { code: "SEALED", config: credentials });
    const { tenure } = await fleet.client({ credentials: () => Promise.reject(failure) });
    const error = await fleet.run(tenure.retrieveRecord("k").catch((error) => error));
    expect(error.cause).toMatchObject({ name: "Error", code: "SEALED", message: "the vault is sealed" });
    expect(printed(error)).not.toContain("SECRET");
  });
});

import { type JSX, render } from "preact";
import { useContext, useEffect, useRef } from "preact/hooks";
import type { Settings } from "../protocol.ts";
import { Actions } from "./action.tsx";
import { takeSecret, usePolling } from "./api.ts";
import { FleetView } from "./fleet.tsx";
import { LeaseView } from "./lease.tsx";
import { LeasesView } from "./leases.tsx";
import { NodeView } from "./node.tsx";
import { Alert, Empty, Heading, Loading } from "./parts.tsx";
import { RecordView } from "./record.tsx";
import { go, Here, hrefOf, Link, useRoute } from "./route.tsx";
import { SearchView } from "./search.tsx";
import { Text } from "./text.tsx";

const VIEWS: Record<string, () => JSX.Element> = {
  "/": FleetView,
  "/node": NodeView,
  "/leases": LeasesView,
  "/lease": LeaseView,
  "/record": RecordView,
  "/search": SearchView,
};

function NoView(): JSX.Element {
  return (
    <>
      <Heading name="Not found" />
      <Empty title="There is no such page">
        <Link href={hrefOf("/")}>Go to the fleet</Link>
      </Empty>
    </>
  );
}

/** A key that is pasted often brings a space with it. */
function onEntry(use: (text: string) => void): (event: SubmitEvent) => void {
  return (event) => {
    event.preventDefault();
    const text = (event.currentTarget as HTMLFormElement).querySelector("input")?.value.trim();
    if (text) use(text);
  };
}

function Bar(): JSX.Element {
  const { path, params, cluster } = useContext(Here);
  const search = useRef<HTMLInputElement>(null);
  useEffect(() => {
    const onKey = (event: KeyboardEvent): void => {
      if (event.key !== "/" || (event.target as Element).closest("input, dialog")) return;
      event.preventDefault();
      search.current?.select();
      search.current?.focus();
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
  return (
    <header class="bar-top">
      <a class="skip" href="#main">
        Skip to the content
      </a>
      <span class="brand">
        <img src="/icon.svg" alt="" width="22" height="22" />
        Tenure
      </span>
      <nav aria-label="Views">
        <Link href={hrefOf("/")} isCurrent={path === "/"}>
          Fleet
        </Link>
        <Link href={hrefOf("/leases")} isCurrent={path === "/leases"}>
          Leases
        </Link>
      </nav>
      <form class="search" onSubmit={onEntry((q) => go(hrefOf("/search", { q })))}>
        <input
          key={params.q}
          ref={search}
          type="search"
          defaultValue={params.q}
          aria-label="Search"
          placeholder="Key or lease name"
        />
      </form>
      <form
        class="cluster"
        onSubmit={onEntry((name) => go(hrefOf(path === "/leases" ? path : "/", { cluster: name })))}
      >
        <label>
          Cluster
          <input key={cluster} defaultValue={cluster} spellcheck={false} autocapitalize="off" />
        </label>
      </form>
    </header>
  );
}

function App(): JSX.Element {
  const route = useRoute();
  const { data: settings, problem } = usePolling<Settings>("settings");
  const main = useRef<HTMLElement>(null);
  const { cluster, id, key, name, q, set } = route.params;
  const subject = JSON.stringify([route.path, cluster, id, key, name, q, set]);
  // As after a real navigation, the keyboard starts again at the top of the new view.
  useEffect(() => {
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [subject]);
  if (!settings) return <main>{problem ? <Alert problem={problem} /> : <Loading />}</main>;
  const View = VIEWS[route.path] ?? NoView;
  return (
    <Here.Provider value={{ ...settings, ...route, cluster: cluster ?? settings.cluster }}>
      <Actions>
        <Bar />
        <main id="main" ref={main} tabIndex={-1}>
          <View key={subject} />
        </main>
        <footer>
          <Text of={`Calling ${settings.target}. Press / to search.`} />
          {!settings.allowsActions && <span>Read-only. Start with --allow-actions to make changes.</span>}
        </footer>
      </Actions>
    </Here.Provider>
  );
}

takeSecret();
addEventListener("hashchange", takeSecret);
render(<App />, document.body);

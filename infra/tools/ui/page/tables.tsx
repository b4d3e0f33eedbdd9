/** Lists: their rows, their pages and their filters. The page and the filter are in the address. */
import type { ComponentChildren, JSX } from "preact";
import { useContext } from "preact/hooks";
import { go, Here, useVariant } from "./route.tsx";

const ROWS_PER_PAGE = 50;

interface TableProps<Row> {
  rows: Row[];
  keyOf(row: Row): string;
  columns: Record<string, (row: Row) => ComponentChildren>;
  /** The address's parameter for the page number. */
  pagedBy?: string;
  /** How many there are, if `rows` is only the page that the address names. */
  total?: number;
}

export function Table<Row>({ rows, keyOf, columns, pagedBy = "page", total }: TableProps<Row>): JSX.Element {
  const variant = useVariant();
  const count = total ?? rows.length;
  const pages = Math.ceil(count / ROWS_PER_PAGE);
  const page = Math.max(1, Math.min(pages, Math.floor(Number(useContext(Here).params[pagedBy])) || 1));
  const first = (page - 1) * ROWS_PER_PAGE;
  const shown = total === undefined ? rows.slice(first, first + ROWS_PER_PAGE) : rows;
  return (
    <>
      <table>
        <thead>
          <tr>
            {Object.keys(columns).map((name) => (
              <th key={name} scope="col">
                {name}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {shown.map((row) => (
            <tr key={keyOf(row)}>
              {Object.entries(columns).map(([name, cell]) => (
                <td key={name} data-label={name}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {pages > 1 && (
        <nav class="pager" aria-label="Pages">
          <span>
            {first + 1} to {first + shown.length} of {count.toLocaleString("en-US")}
          </span>
          {page > 1 && (
            <a rel={`prev ${pagedBy}`} href={variant({ [pagedBy]: page - 1 })}>
              Previous
            </a>
          )}
          {page < pages && (
            <a rel={`next ${pagedBy}`} href={variant({ [pagedBy]: page + 1 })}>
              Next
            </a>
          )}
        </nav>
      )}
    </>
  );
}

/** For a list that the service pages. A cursor only goes forward, so this tab remembers which came before each. */
export function CursorPager({ next }: { next: string | undefined }): JSX.Element | null {
  const variant = useVariant();
  const { cursor } = useContext(Here).params;
  if (next) sessionStorage.setItem(`before ${next}`, cursor ?? "");
  if (!cursor && !next) return null;
  const previous = sessionStorage.getItem(`before ${cursor}`);
  return (
    <nav class="pager" aria-label="Pages">
      {cursor && previous !== "" && <a href={variant({ cursor: undefined })}>First</a>}
      {cursor && previous !== null && (
        <a rel="prev" href={variant({ cursor: previous })}>
          Previous
        </a>
      )}
      {next && (
        <a rel="next" href={variant({ cursor: next })}>
          Next
        </a>
      )}
    </nav>
  );
}

export function Filter({ label, param = "filter" }: { label: string; param?: string }): JSX.Element {
  const variant = useVariant();
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      value={useContext(Here).params[param] ?? ""}
      onInput={({ currentTarget }) =>
        go(variant({ [param]: currentTarget.value, page: undefined, cursor: undefined }), "replace")
      }
    />
  );
}

export interface Filterable {
  /** A term may be any part of one of these. */
  names: string[];
  /** A term must be the whole of one of these. */
  states?: string[];
  labels?: Record<string, string>;
}

const STATES = ["alive", "late", "fenced", "left", "exited", "evicted", "cordoned"];

function matches(term: string, { names, states, labels = {} }: Filterable): boolean {
  const is = (text: string): boolean => text.toLowerCase() === term;
  if (states && STATES.includes(term)) return states.some(is) || names.some(is);
  const isLabel = ([name, value]: [string, string]): boolean => [`${name}=${value}`, `${name}=`, name, value].some(is);
  return names.some((name) => name.toLowerCase().includes(term)) || Object.entries(labels).some(isLabel);
}

/** Every term must match. One that has spaces in it goes in quotes, unless it is the only one. */
export function useFilter(): (thing: Filterable) => boolean {
  const text = (useContext(Here).params.filter ?? "").trim().toLowerCase();
  const words = text.replace(/\s+=\s*/g, "=").match(/(?:"[^"]*"|[^\s,"])+/g) ?? [];
  const terms = words.map((word) => word.replaceAll('"', ""));
  return (thing) => matches(text, thing) || terms.every((term) => matches(term, thing));
}

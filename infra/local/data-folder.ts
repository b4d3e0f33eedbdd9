import { join } from "node:path";
import type { TableDescription } from "@aws-sdk/client-dynamodb";
import { Level } from "level";
import { printable } from "../../shared/contract/errors.ts";
import { inputFor } from "../../shared/server/store/provision.ts";
import { tableDefinitions } from "../../shared/server/store/tables.ts";

export interface DataFolder {
  /** Where the engine keeps its database. */
  tablesPath: string;
  release(): Promise<void>;
}

const notAFolder = "it, or a part of its path, is a file";
const reasons: Record<string, string> = {
  LEVEL_LOCKED: "another local stack is using it; stop that one, or choose another folder",
  EEXIST: notAFolder,
  ENOTDIR: notAFolder,
};

/**
 * Creates the folder if it is missing, and keeps other stacks out of it. dynalite cannot report a database that does
 * not open: it starts, and ends the process on its first request.
 */
export async function holdDataFolder(path: string): Promise<DataFolder> {
  // An empty database serves as the lock. The kernel frees it when the process dies, even by SIGKILL.
  const lock = new Level(join(path, "lock"));
  const tablesPath = join(path, "tables");
  try {
    await lock.open();
    await upgrade(tablesPath);
    return { tablesPath, release: () => lock.close() };
  } catch (error) {
    await lock.close();
    const cause = ((error as Error).cause ?? error) as NodeJS.ErrnoException;
    const reason = reasons[cause.code ?? ""] ?? cause.message;
    throw new Error(printable(`cannot keep data in ${path}: ${reason}`), { cause });
  }
}

/**
 * Gives an earlier release's records tables the indexes that they lack, which dynalite cannot do. No item of theirs belongs
 * in a later index, so only each table's description changes.
 */
async function upgrade(path: string): Promise<void> {
  const database = new Level<string, TableDescription>(path, { valueEncoding: "json" });
  await database.open();
  try {
    const { AttributeDefinitions, GlobalSecondaryIndexes: wanted = [] } = inputFor("", tableDefinitions.records);
    for await (const [key, table] of database.iterator({ gt: "table~", lt: "table\u007f" })) {
      const indexes = table.GlobalSecondaryIndexes ?? [];
      const [model] = indexes;
      if (model?.IndexName !== wanted[0]?.IndexName || indexes.length >= wanted.length) continue;
      const added = wanted.slice(indexes.length).map((index) => ({ ...model, IndexArn: undefined, ...index }));
      await database.put(key, { ...table, AttributeDefinitions, GlobalSecondaryIndexes: [...indexes, ...added] });
    }
  } finally {
    await database.close();
  }
}

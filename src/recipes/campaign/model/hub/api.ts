/** The two questions that the hub's API is asked: a revision's commit, and a commit's files. */
import { text } from 'node:stream/consumers';
import { z } from 'zod';
import type { HubClient } from './client.js';
import { COMMIT } from './names.js';

const listedFile = z.object({
  type: z.string(),
  path: z.string(),
  size: z.number().default(0),
  /** The Git object id. */
  oid: z.string().optional(),
  /** Set for a file under Git LFS, whose `oid` is its SHA-256. */
  lfs: z.object({ oid: z.string() }).nullish(),
});
export type ListedFile = z.infer<typeof listedFile>;

async function getJson<Value>(client: HubClient, url: string, schema: z.ZodType<Value>, timeoutMs?: number) {
  const response = await client.get(url, { timeoutMs });
  const body = await text(response);
  const [, next] = /<([^>]+)>\s*;\s*rel="?next/.exec(String(response.headers.link)) ?? [];
  try {
    return { value: schema.parse(JSON.parse(body)), next: next && new URL(next, url).href };
  } catch (error) {
    throw new Error("the reply is not the hub's; a login page may be in the way", { cause: error });
  }
}

/** It tries once, so that the caller can fall back on the cache without delay. */
export async function resolveRevision(
  client: HubClient,
  name: string,
  revision: string,
  timeoutMs?: number,
): Promise<string> {
  const url = `${client.endpoint}/api/models/${name}/revision/${encodeURIComponent(revision)}`;
  return (await getJson(client, url, z.object({ sha: z.string().regex(COMMIT) }), timeoutMs)).value.sha;
}

/** Lists the files and folders at the top of a commit, or in one `folder` of it. */
export async function listFiles(
  client: HubClient,
  name: string,
  commit: string,
  folder?: string,
): Promise<ListedFile[]> {
  const files: ListedFile[] = [];
  let url: string | undefined =
    `${client.endpoint}/api/models/${name}/tree/${commit}${folder ? `/${folder}` : ''}`;
  while (url) {
    const address: string = url;
    const page = await client.withRetries(name, () => getJson(client, address, z.array(listedFile)));
    files.push(...page.value);
    url = page.next;
  }
  return files;
}

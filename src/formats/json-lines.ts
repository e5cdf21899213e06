/** JSON in any layout, streamed as the lines of its indented form, so that two documents can be compared. */

const TOKEN = /\s*("(?:[^"\\]|\\.)*"|[[{]\s*[\]}]|[[\]{}:,]|[^\s"[\]{}:,]+)/y;
/** No token of a report is longer, so more than this that makes no token is not JSON. */
const LONGEST_TOKEN = 1 << 16;

async function* tokensOf(chunks: AsyncIterable<string>): AsyncGenerator<string[]> {
  let rest = '';
  function take(reserve: number): string[] {
    const tokens = [];
    let at = 0;
    while (rest.length - at > reserve) {
      TOKEN.lastIndex = at;
      tokens.push(TOKEN.exec(rest)?.[1] ?? rest.slice(at).trim());
      at = TOKEN.lastIndex || rest.length;
    }
    rest = rest.slice(at);
    return tokens;
  }
  for await (const chunk of chunks) {
    rest += chunk;
    // The last token may go on in the next chunk.
    yield take(LONGEST_TOKEN);
  }
  yield take(0);
}

/** One value a line, as in `"key": 1`, with no indents or commas. What is not JSON comes out as it is. */
export async function* valueLines(chunks: AsyncIterable<string>): AsyncGenerator<string, void> {
  let line = '';
  for await (const tokens of tokensOf(chunks)) {
    for (const token of tokens) {
      if (token === ':') {
        line += ': ';
        continue;
      }
      if (line !== '' && !line.endsWith(': ')) {
        yield line;
        line = '';
      }
      if (token !== ',') line += token.startsWith('"') ? token : token.replace(/\s/g, '');
    }
  }
  if (line !== '') yield line;
}

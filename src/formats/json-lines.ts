/** Streams JSON of any layout as one value per line, so that two documents can be compared. */

const TOKEN = /\s*("(?:[^"\\]|\\.)*"|[[{]\s*[\]}]|[[\]{}:,]|[^\s"[\]{}:,]+)/y;
/** No token of a report is longer, so this much text without a whole token is not JSON. */
const MAX_TOKEN_LENGTH = 1 << 16;

async function* tokenise(chunks: AsyncIterable<string>): AsyncGenerator<string[]> {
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
    // The last token may continue in the next chunk.
    yield take(MAX_TOKEN_LENGTH);
  }
  yield take(0);
}

/** Yields lines such as `"key": 1`, without indents or commas. Text that is not JSON passes through unchanged. */
export async function* valueLines(chunks: AsyncIterable<string>): AsyncGenerator<string, void> {
  let line = '';
  for await (const tokens of tokenise(chunks)) {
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

/** Runs `work` with SIGINT and SIGTERM turned into a request, which it grants where it can stop cleanly. */
export async function stoppable<Result>(work: (stop: AbortSignal) => Promise<Result>): Promise<Result> {
  const request = new AbortController();
  const abort = () => request.abort();
  process.on('SIGINT', abort).on('SIGTERM', abort);
  try {
    return await work(request.signal);
  } finally {
    process.off('SIGINT', abort).off('SIGTERM', abort);
  }
}

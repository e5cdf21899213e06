/** What each path answers. No route reads a path that a request gives: every name is looked up in the ledger. */
import { Router, type ErrorRequestHandler, type Request } from 'express';
import { expectedFailure, type Failure } from '../errors.js';
import { maskOf, type Mask } from '../formats/masking.js';
import { secretValues } from '../platform/secrets.js';
import { openAttempt } from '../projections/run/state.js';
import { errorPage, uiAssets, uiPage, type Shown } from '../views/ui/page.js';
import { compareAnswer } from './answers/compare.js';
import { runAnswer } from './answers/curves.js';
import { eventsAnswer, logsAnswer, outputsAnswer } from './answers/records.js';
import { runsAnswer } from './answers/runs.js';
import { maskedData, NotFound, requestedRun, type Drawn } from './answers/shared.js';
import { sourcesAnswer } from './answers/sources.js';
import { STREAM, VERIFY, VIEWS, type Answers, type Queries, type Refusal, type ViewName } from './api.js';
import type { Context } from './context.js';
import { parseQuery } from './queries.js';

const ANSWERS: {
  [View in ViewName]: (context: Context, query: Queries[View], run: string) => Promise<Drawn<Answers[View]>>;
} = {
  runs: runsAnswer,
  compare: compareAnswer,
  run: runAnswer,
  logs: logsAnswer,
  sources: sourcesAnswer,
  outputs: outputsAnswer,
  events: eventsAnswer,
};

/** Masks recognisable tokens, and the `secrets` of every run under way. The daemon forgets the others. */
function homeMask({ ledger }: Context): Mask {
  const open = ledger.state.runs.active().filter(openAttempt);
  return maskOf(open.flatMap(({ id }) => secretValues(ledger.home, id)));
}

function answerFor<View extends ViewName>(
  context: Context,
  view: View,
  query: Queries[View],
  run: string,
): Promise<Drawn<Answers[View]>> {
  return ANSWERS[view](context, query, run);
}

async function shownFor(context: Context, view: ViewName, request: Request): Promise<Shown> {
  const query = parseQuery(view, request.originalUrl);
  context.ledger.refresh();
  const mask = homeMask(context);
  const { answer, reported = [] } = await answerFor(context, view, query, String(request.params.run));
  return { view, query, answer: maskedData(answer, mask), reported } as Shown;
}

function refusalOf(error: unknown): [status: number, failure: Failure] {
  const failure = expectedFailure(error);
  if (failure) return [error instanceof NotFound ? 404 : failure.kind === 'input' ? 400 : 500, failure];
  if (error instanceof URIError)
    return [400, { kind: 'input', message: 'the link is malformed; check its % signs' }];
  console.error('tritium hit an internal error; please report it with this trace:\n', error);
  return [
    500,
    { kind: 'unestablished', message: 'tritium hit an internal error; `tritium ui` has printed its trace' },
  ];
}

const refuse: ErrorRequestHandler = (error, request, response, next) => {
  if (response.headersSent) return next(error);
  const [status, { kind, message }] = refusalOf(error);
  if (request.path.startsWith('/api'))
    response.status(status).json({ error: { kind, message } } satisfies Refusal);
  else response.status(status).send(errorPage(status, message));
};

/** The package's own scripts and styles. They hold nothing of the home, so they need no token. */
export function assetRoutes(): Router {
  const router = Router();
  for (const [path, { type, body }] of uiAssets())
    router.get(path, (_request, response) => void response.type(type).send(body));
  return router;
}

export function routes(context: Context): Router {
  const router = Router();
  router.get(STREAM, (_request, response) => context.changes.add(response));
  for (const method of ['get', 'post'] as const) {
    router[method](VERIFY, (request, response) => {
      context.ledger.refresh();
      const run = requestedRun(context, request.params.run);
      if (method === 'post') context.verifications.start(run);
      response.json(maskedData(context.verifications.of(run), homeMask(context)));
    });
  }
  for (const [view, path] of Object.entries(VIEWS) as [ViewName, string][]) {
    router.get(path, async (request, response) =>
      response.send(uiPage(await shownFor(context, view, request))),
    );
    router.get(`/api${path}`, async (request, response) =>
      response.json((await shownFor(context, view, request)).answer),
    );
  }
  router.use(() => {
    throw new NotFound('there is no such page; start from the table of runs');
  });
  return router.use(refuse);
}

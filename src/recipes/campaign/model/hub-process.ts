/** Fetches a model for a process that cannot use `fetch` itself, and reports to it. */
import { errorMessage, expectedFailure, type Failure } from '../../../errors.js';
import { locateModel, type OnDownload } from './hub.js';

export type HubMessage =
  { readonly progress: Parameters<OnDownload> } | { readonly folder: string } | { readonly failure: Failure };

const send = (message: HubMessage): unknown => process.send?.(message);

process.once('disconnect', () => process.exit());
process.channel?.unref();
try {
  send({ folder: await locateModel(process.argv[2] ?? '', (...progress) => send({ progress })) });
} catch (error) {
  send({ failure: expectedFailure(error) ?? { kind: 'unestablished', message: errorMessage(error) } });
}

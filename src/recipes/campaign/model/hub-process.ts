/** A child process that downloads a model for a parent that cannot use `fetch`, and reports over IPC. */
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

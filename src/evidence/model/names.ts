/** Tells the files of a model apart by name. */
import { posix } from 'node:path';

const WEIGHTS =
  /\.(safetensors|gguf|ggml|pt|pth|ckpt|onnx|h5|keras|msgpack|tflite|nemo)$|^(pytorch_|adapter_)?model.*\.bin$/;
const COMPANION =
  /^((adapter_|generation_|tokenizer_|(pre)?processor_)?config|tokenizer|vocab|added_tokens|special_tokens_map|chat_template|.+\.index)\.json$|^(vocab|merges)\.txt$|^(tokenizer|spiece|sentencepiece.*)\.model$|^chat_template\.jinja$/;
const SHARD = /-\d+(-of-\d+\.\w+)$/;

export function isWeightsFile(path: string): boolean {
  return WEIGHTS.test(posix.basename(path));
}

/** Whether a loader reads the file along with the weights. Unrelated models often have the same bytes in it. */
export function isModelCompanion(path: string): boolean {
  return COMPANION.test(posix.basename(path));
}

/** Returns a name that all shards of one set share, or undefined if the file is no shard. */
export function shardSetOf(path: string): string | undefined {
  return SHARD.test(path) ? path.replace(SHARD, '$1') : undefined;
}

/** The tensors of a decoder, in the one order that digests, checkpoints and artifacts share. */
import type { Dimensions } from './records.js';

export interface Matrix {
  readonly name: string;
  readonly rows: number;
  readonly cols: number;
}

export interface Vector {
  readonly name: string;
  readonly length: number;
}

export const F32_BYTES = 4;
export const EMBEDDING = 'model.embed_tokens.weight';
export const HEAD = 'lm_head.weight';
export const FINAL_NORM = 'model.norm.weight';
export const LAYER_NORMS = ['input_layernorm.weight', 'post_attention_layernorm.weight'] as const;

/** The prefix of each layer's tensor names. */
export function layerPrefixes({ layers }: Dimensions): string[] {
  return Array.from({ length: layers }, (_, layer) => `model.layers.${layer}.`);
}

/** The tensors that are quantised and trained. */
export function matricesOf(model: Dimensions): Matrix[] {
  const { hidden, intermediate, vocab } = model;
  const queries = model.heads * model.head_dim;
  const keys = model.kv_heads * model.head_dim;
  const ofLayer = [
    ['self_attn.q_proj', queries, hidden],
    ['self_attn.k_proj', keys, hidden],
    ['self_attn.v_proj', keys, hidden],
    ['self_attn.o_proj', hidden, queries],
    ['mlp.gate_proj', intermediate, hidden],
    ['mlp.up_proj', intermediate, hidden],
    ['mlp.down_proj', hidden, intermediate],
  ] as const;
  return [
    { name: EMBEDDING, rows: vocab, cols: hidden },
    ...layerPrefixes(model).flatMap((prefix) =>
      ofLayer.map(([name, rows, cols]) => ({ name: `${prefix}${name}.weight`, rows, cols })),
    ),
    ...(model.tied_head ? [] : [{ name: HEAD, rows: vocab, cols: hidden }]),
  ];
}

/** Five vectors per layer. Those that the model lacks have length 0. */
export function attentionVectorsOf(model: Dimensions): Vector[] {
  const biasPerHead = model.qkv_bias ? model.head_dim : 0;
  const norm = model.qk_norm ? model.head_dim : 0;
  const ofLayer = [
    ['q_proj.bias', model.heads * biasPerHead],
    ['k_proj.bias', model.kv_heads * biasPerHead],
    ['v_proj.bias', model.kv_heads * biasPerHead],
    ['q_norm.weight', norm],
    ['k_norm.weight', norm],
  ] as const;
  return layerPrefixes(model).flatMap((prefix) =>
    ofLayer.map(([name, length]) => ({ name: `${prefix}self_attn.${name}`, length })),
  );
}

/** The norms of the residual stream, which the ladder trains. */
export function streamNormsOf(model: Dimensions): Vector[] {
  const names = layerPrefixes(model).flatMap((prefix) => LAYER_NORMS.map((name) => prefix + name));
  return [...names, FINAL_NORM].map((name) => ({ name, length: model.hidden }));
}

/** The tensors that are not quantised, and stay in f32. */
export function vectorsOf(model: Dimensions): Vector[] {
  return [...streamNormsOf(model), ...attentionVectorsOf(model).filter(({ length }) => length > 0)];
}

export function matrixLengths(model: Dimensions): number[] {
  return matricesOf(model).map(({ rows, cols }) => rows * cols);
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

export function parameterCount(model: Dimensions): number {
  return sum(matrixLengths(model)) + sum(vectorsOf(model).map(({ length }) => length));
}

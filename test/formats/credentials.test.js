// Every token here is made up, and put together at run time so that no scanner takes this file for a leak.
import { readFileSync } from 'node:fs';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import test from 'ava';
import { holdsPlainToken, maskTokens } from '../../dist/formats/credentials.js';
import { maskedBytes, maskOf, overwriteSecrets } from '../../dist/formats/masking.js';
import { tailOf } from '../../dist/platform/files/text.js';
import { Sandbox } from '../support/sandbox.js';

const LETTERS = 'aBcDeFgHiJkLmNoPqRsTuVwXyZaBcDeFgH';
const HEX = '0123456789abcdef0123456789abcdef01234567';
const SECRET = 'correct/horse "battery"';

test('a token is recognised by its prefix, wherever it appears', (t) => {
  const prefixes = ['hf_', 'ghp_', 'github_pat_', 'glpat-', 'sk-', 'sk-proj-', 'sk-ant-api03-', 'xoxb-1'];
  const key = `-----BEGIN RSA PRIVATE ${'KEY'}-----\n${LETTERS}\n${LETTERS}`;
  for (const token of [...prefixes.map((prefix) => prefix + LETTERS), `AKIA${'Q7'.repeat(8)}`, key]) {
    t.is(maskTokens(`# was "${token}", once`), '# was "***", once');
    t.true(holdsPlainToken(token));
  }
});

test('a credential is recognised by the setting, flag or URL that it is given to', (t) => {
  for (const shape of [
    'WANDB_API_KEY: ?',
    '"AWS_SECRET_ACCESS_KEY": "?"',
    'HF_TOKEN=? python train.py',
    'train --api-key ? --fast',
    'train --pad-token --hub_token=?',
    "[train, '--token', '?']",
    'git clone https://me:?@example.org/repo',
    'curl -H "Authorization: Bearer ?"',
    'wandb login ?',
    'git clone https://?@github.com/me/repo',
    'KAGGLE_KEY: ?',
    'train --use_auth_token ?',
  ]) {
    t.is(maskTokens(shape.replace('?', HEX)), shape.replace('?', '***'));
    t.false(holdsPlainToken(shape.replace('?', HEX)));
  }
  t.is(maskTokens('DB_PASSWORD: swordfish'), 'DB_PASSWORD: ***');
});

test('a random value is recognised in each of the usual alphabets', (t) => {
  for (const value of [
    HEX.slice(0, 32),
    `local-${HEX}`,
    '01234567-89ab-cdef-0123-456789abcdef',
    'q7Zk2/XvB9mTw4Rr+Lp0sYd8/HcN3uJe6GfA1oKx',
    'x7k2q9vb4mw8rr1lp0syd3hc',
    'kotaw7rbemi4qulos2xnadep9vitoz1c',
    LETTERS,
  ])
    t.is(maskTokens(`API_KEY: ${value}`), 'API_KEY: ***');
});

test('ordinary settings, references and digests are not credentials', (t) => {
  for (const text of [
    'TOKENIZERS_PARALLELISM: false',
    'MAX_TOKENS: 1000000000000000000',
    '--pad-token reserved_special_token_250 --eos_token=end_of_turn_marker_01',
    'PAD_TOKEN: "<|reserved_special_token_0|>"',
    '--token $HF_TOKEN --api-key "${OPENAI_API_KEY_2024_PROD}" --password "$PASSWORD"',
    'HF_TOKEN=$(cat ~/.cache/huggingface/token)',
    '--token-file secrets/token_2024_production --private-key keys/deploy_2024_prod.pem',
    'OPENAI_API_KEY: EMPTY',
    '--use_auth_token --output_dir=runs/exp1',
    '--use_auth_token meta-llama/Llama-2-7b-hf',
    '--use_auth_token MyOrg/Llama2Chat7bV2Finetuned',
    '--use_auth_token Qwen/Qwen2.5-7B-Instruct-GPTQ-Int4',
    `--use_auth_token revision=${HEX} --private-key keys/${HEX}`,
    '--trigger_token sks_person_v2_style --concept_token sksPersonV2Style2024',
    '--private-key keys/signing-2024 --secret projects/1234567890123/secrets/wandb',
    '--use_password --verbose --ask_password database',
    'https://continuous-integration-2024@example.org/repo',
    'secrets: [HF_TOKEN, AWS_S3_SECRET_ACCESS_KEY_2]',
    `--revision ${HEX} --cache-key ${HEX} sha256:${HEX}${HEX.slice(16)}`,
    `docker://ubuntu:22.04@sha256:${HEX}`,
    'https://me:$TOKEN@example.org https://example.org:8080/a@b ssh://git@example.org:22/repo',
    'hf_hub_download hf_transfer_enabled_for_all_of_the_downloads',
    `runs/task-${HEX} runs/my-sk-${HEX}`,
    '# the password: required by psql --no-password database',
  ])
    t.is(maskTokens(text), text);
});

test('a declared value is masked as it is, in JSON and in a URL', (t) => {
  const printed = [SECRET, JSON.stringify(SECRET), encodeURIComponent(SECRET)].join(' ');

  t.is(maskOf([SECRET, '1'])(`${printed} 1`), '*** "***" *** 1');
});

test('a value is masked across the chunks in which a log is read, and all other bytes stay', async (t) => {
  const box = new Sandbox(t);
  for (const filler of ['\xff', '\xff\n']) {
    const before = Buffer.alloc((1 << 20) - 5, filler, 'latin1');
    const around = (middle) => Buffer.concat([before, Buffer.from(middle), before, Buffer.from(middle)]);
    const whole = around(SECRET);
    const pieces = Readable.from([whole.subarray(0, 1 << 20), whole.subarray(1 << 20)]);

    t.true((await buffer(maskedBytes(pieces, [SECRET]))).equals(around('***')));
    await overwriteSecrets(box.write('log', whole), [SECRET]);
    t.true(readFileSync(box.path('log')).equals(around('*'.repeat(SECRET.length))));
  }
});

test('the end of a log shows no part of a value that it begins in', (t) => {
  const path = new Sandbox(t).write('log', `${SECRET}${'.'.repeat(4096 - 10)}`);

  t.regex(tailOf(path, 10, maskOf([SECRET]))[0], /^\*\*\*\.+$/);
});

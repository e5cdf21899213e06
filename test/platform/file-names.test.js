import test from 'ava';
import { isSecretFile } from '../../dist/evidence/secret-files.js';
import { decodeName, isPossiblePath, onDisk } from '../../dist/platform/files/names.js';

test('every name has one spelling in well-formed text, which gives its bytes back', (t) => {
  const bytes = [0x2e, 0x65, 0x39, 0x80, 0xa0, 0xbd, 0xbf, 0xc0, 0xc3, 0xe9, 0xed, 0xef, 0xf0, 0xff];
  let names = [[]];
  for (let length = 1; length <= 4; length++) {
    names = names.flatMap((name) => bytes.map((byte) => [...name, byte]));
    const wrong = names
      .map((name) => Buffer.from(name))
      .filter((name) => {
        const text = decodeName(name);
        return !text.isWellFormed() || !name.equals(Buffer.from(onDisk(text)));
      });
    t.deepEqual(wrong, []);
  }
  t.is(decodeName(Buffer.from('café 猫 \ufffd')), 'café 猫 \ufffd');
  t.is(decodeName(Buffer.concat([Buffer.from('猫'), Buffer.from('é.txt', 'latin1')])), '猫\0e9.txt');
});

test('no escape in a path from a bundle can stand for a slash, a dot or a NUL', (t) => {
  t.deepEqual(['a\x002f', '\x002e\x002e', 'a\x0000', 'a\0'].filter(isPossiblePath), []);
});

test("secret files are known by their usual names, and a model's files are not among them", (t) => {
  const secret =
    '.env src/.env.local prod.env .netrc id_rsa a/tls.key b.PEM token hf_token.txt credentials.json secrets.yaml .git-credentials .aws/config api_key kaggle.json';
  const plain =
    'id_rsa.pub tokens.json tokenizer.json added_tokens.json special_tokens_map.json secrets.py environment.yml .venv/pyvenv.cfg keys.json model.safetensors';
  t.deepEqual(`${secret} ${plain}`.split(' ').filter(isSecretFile), secret.split(' '));
});

name: char-model
budget: 10m
inputs: [src/, data/train.txt, data/dev.txt]
holdout: [data/test.txt]

stages:
  baseline:
    run: >
      python3 src/baseline.py data/train.txt work/models/baseline.json &&
      python3 src/evaluate.py work/models/baseline.json data/dev.txt > work/dev/baseline.json
    outputs: [work/models/baseline.json, work/dev/baseline.json]

  train:
    each: {step: [20, 80, 240]}
    run: >
      python3 src/train.py data/train.txt --until {{step}}
      --checkpoints work/checkpoints --output work/models/{{step}}.json
    inputs: [src/train.py, src/model.py]    # so fixing the evaluator trains nothing again
    needs: []
    keep: [work/checkpoints/]
    keep_checkpoints: 2
    outputs: ["work/models/{{step}}.json"]

  dev:
    each: {step: [20, 80, 240]}
    parallel: 2
    needs: ["train[{{step}}]"]
    run: python3 src/evaluate.py work/models/{{step}}.json data/dev.txt > work/dev/{{step}}.json
    outputs: ["work/dev/{{step}}.json"]

  choose:
    select:
      among: dev
      lowest: bits
      provided: {figure: accuracy, baseline: work/dev/baseline.json#accuracy, at_most_below: 0}
    outputs: [work/selection.json]

  test:
    run: python3 src/evaluate.py work/models/{{choose.step}}.json data/test.txt > work/test.json
    outputs: [work/test.json]

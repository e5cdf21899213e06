# Does the trainer resume exactly? Four steps in one go must equal two, a stop, and two more.
name: resume-qualification
budget: 2m
inputs: [src/, data/train.txt]

stages:
  continuous:
    run: python3 src/train.py data/train.txt --until 4 --every 2 --checkpoints qualification/continuous
    outputs: [qualification/continuous/]

  stopped:
    run: python3 src/train.py data/train.txt --until 2 --every 2 --checkpoints qualification/stopped
    outputs: [qualification/stopped/]

  # If two fresh starts already differ, the fault is not in resuming.
  same-prefix:
    run: cmp qualification/continuous/step-0002.json qualification/stopped/step-0002.json
    needs: [continuous, stopped]

  resumed:
    run: >
      cp -r qualification/stopped qualification/resumed &&
      python3 src/train.py data/train.txt --until 4 --every 2 --checkpoints qualification/resumed
      > qualification/resumed.log
    needs: [same-prefix, stopped]
    outputs: [qualification/resumed/, qualification/resumed.log]
    # A trainer that quietly starts over would also end in the same state.
    check: grep -x 'starting from step 2' qualification/resumed.log

  # A checkpoint holds the weights, the optimiser and the random state.
  same-end:
    run: cmp qualification/continuous/step-0004.json qualification/resumed/step-0004.json
    needs: [continuous, resumed]

# A first plan, which runs as it is. Put your own commands in place of these.
#
#   tritium run plan.yaml     starts it; Ctrl-C pauses it, and the same command resumes it
#   tritium status .          how far along it is, and what to type next
#
# Paths resolve in this file's folder, and commands start there.

budget: 10m # for all attempts together, whatever crashes

# Your code and data, frozen by digest. To change them once the run has begun, use `tritium amend`.
# inputs: [src/, data/train.jsonl]

stages: # each follows the one above it, unless it has `needs`
  prepare:
    run: seq 20 > work/data.txt
    outputs: [work/data.txt] # once these are hashed, the stage is sealed and never runs again

  train:
    # Any program will do. The lines for $TRITIUM_EVENTS are optional: they give `status` its estimate.
    run: |
      mkdir -p work/checkpoints
      step=$(ls work/checkpoints | wc -l)
      while [ "$step" -lt 20 ]; do
        sleep 0.2
        step=$((step + 1))
        touch "work/checkpoints/$step"
        echo "{\"type\": \"metric\", \"step\": $step, \"loss\": $((100 / step))}" >> "$TRITIUM_EVENTS"
        echo "{\"type\": \"progress\", \"done\": $step, \"total\": 20, \"unit\": \"step\"}" >> "$TRITIUM_EVENTS"
      done
      sort -rn work/data.txt > work/model.txt
    # inputs: [src/train.py] # its part of src/, so that amending another file keeps its work
    keep: [work/checkpoints/] # left in place after a crash or a pause, to go on from
    outputs: [work/model.txt]
    limit: 5m # the longest that one launch may take
    retries: 1

  score:
    each: { top: [1, 5] } # two stages: score[1] and score[5]
    run: head -n {{top}} work/model.txt > work/score-{{top}}.txt
    check: test -s work/score-{{top}}.txt # must also succeed
    outputs: ['work/score-{{top}}.txt']

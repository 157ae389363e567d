"""Scoring predictions against true values. A figure is a number here, and a picture is a plot.

`evaluate` calls these in order:

1. `selection` decides which slides are scored; `provenance` tells whom the model was trained on.
2. `outcomes` turns the target into questions, such as "adenocarcinoma against squamous".
3. `study` scores each question by patient (`samples`, `metrics`, `survival`, `bootstrap`), beside
   the `baselines`, and runs the tests of `significance`.
4. `figures` adds the metrics of Batchkala et al. by slide, from the arrays of `truth`.
5. `verdict` and `methods` put the `result` into words, and `report` writes it with its `tables` and
   `plots`.

The rest serve other commands: `findings` is for `audit` and `train`, `tile_scores` and `heatmaps`
are for `predict`, and `ablation` is for `ablate`.
"""

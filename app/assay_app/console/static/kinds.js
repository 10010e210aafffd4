// What the console knows of each kind of job. Its fields come from /openapi.json: this only picks the first.

export const KINDS = {
  robustness: {
    title: "Robustness",
    about: "Prove or break a classifier under small changes to its input.",
    schema: "RobustnessRequest",
    common: ["norm", "eps", "mean", "std", "limit", "label"],
  },
  sources: {
    title: "Source trust",
    about: "Find the sources of a training set that cannot be trusted.",
    schema: "SourcesRequest",
    common: ["label", "protected", "source_column", "method", "ignore"],
  },
  fairness: {
    title: "Fairness",
    about: "Compare a model's decisions between groups, with intervals.",
    schema: "FairnessRequest",
    common: ["protected", "label", "prediction", "score", "threshold", "positive", "favourable"],
  },
  aol: {
    title: "AOL training",
    about: "Train a network whose robustness can be proved.",
    schema: "AolRequest",
    common: ["eps", "preset", "seconds", "epochs", "label"],
  },
  adversarial: {
    title: "Adversarial training",
    about: "Train a network, or go on training yours, against attack.",
    schema: "AdversarialRequest",
    common: ["norm", "eps", "seconds", "epochs", "label"],
  },
  fair: {
    title: "Fair training",
    about: "Train a fair classifier on the sources that pass an audit.",
    schema: "FairRequest",
    common: ["label", "protected", "source_column", "learner", "constraint", "ignore"],
  },
};

export const kindOf = (job) => (job.kind === "train" ? job.request.method : job.kind);

export const titleOf = (job) => KINDS[kindOf(job)]?.title ?? job.kind;

export const isUnfinished = (job) => job.state === "queued" || job.state === "running";

# Add to .gitlab-ci.yml, and put assay.toml at the repository's root.
# Set the CI/CD variables ASSAY_GIT_URL (where Assay's source is), ASSAY_URL and ASSAY_API_KEY (masked).
# With no service to call, leave ASSAY_URL unset and install "assay[server] @ ..." instead.
assay:
  image: python:3.12
  interruptible: true
  before_script:
    - pip install "assay @ git+$ASSAY_GIT_URL"
  script:
    - assay check --junit assay.xml --output assay-reports
  artifacts:
    when: always
    paths:
      - assay-reports
    reports:
      junit: assay.xml

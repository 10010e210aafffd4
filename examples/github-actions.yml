# Copy to .github/workflows/assay.yml, and put assay.toml at the repository's root.
# Set the variables ASSAY_GIT_URL (where Assay's source is) and ASSAY_URL, and the secret ASSAY_API_KEY.
# With no service to call, leave ASSAY_URL unset and install "assay[server] @ ..." instead.
name: Assay

on: [pull_request]

permissions:
  contents: read

jobs:
  audit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install Assay
        env:
          ASSAY_GIT_URL: ${{ vars.ASSAY_GIT_URL }}
        run: pip install "assay @ git+$ASSAY_GIT_URL"
      - name: Run the audits
        env:
          ASSAY_URL: ${{ vars.ASSAY_URL }}
          ASSAY_API_KEY: ${{ secrets.ASSAY_API_KEY }}
        # With exec, cancelling the workflow reaches Assay, which cancels its jobs.
        run: exec assay check --markdown "$GITHUB_STEP_SUMMARY" --output assay-reports
      - name: Keep the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: assay-reports
          path: assay-reports

# shellcheck shell=bash
# Checks the release workflow.

provide actionlint 'actionlint --version' \
  'from_conda actionlint=1.7.12 actionlint' \
  "from_go ${TOOLS@Q}/bin github.com/rhysd/actionlint/cmd/actionlint@v1.7.12"

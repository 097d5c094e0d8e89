# The gate in GitLab CI, with a test case for each model in the merge request. Copy it into .gitlab-ci.yml,
# and set two CI/CD variables:
#   PERFWATCH_SOURCE  perfwatch's git URL and commit, as git+https://HOST/OWNER/REPO@COMMIT
#   PERFWATCH_REMOTE  a folder that every runner mounts, or s3://BUCKET/PREFIX with its keys
perfwatch:
  tags: [gpu] # a runner whose python3 can import TensorRT
  timeout: 2 hours
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  variables:
    GIT_DEPTH: "0" # the baseline is found by ancestry
  before_script:
    - python3 -m venv --system-site-packages .venv-perfwatch
    - .venv-perfwatch/bin/pip install "perfwatch[gpu,s3] @ $PERFWATCH_SOURCE"
    - export PATH="$PATH:$PWD/.venv-perfwatch/bin"
  script:
    # A merge request's pipeline fetches no branch, and the baseline is the merge base with this one.
    - git fetch origin "+refs/heads/$CI_DEFAULT_BRANCH:refs/remotes/origin/$CI_DEFAULT_BRANCH"
    - git remote set-head origin "$CI_DEFAULT_BRANCH"
    - perfwatch pull "$PERFWATCH_REMOTE"
    # A model that fails to build must not keep the others from being recorded and reported.
    - perfwatch run || unmeasured=$?
    - if [ -z "$CI_MERGE_REQUEST_IID" ]; then perfwatch push "$PERFWATCH_REMOTE"; fi
    - perfwatch compare --format junit --html perfwatch.html > perfwatch.xml || true
    - perfwatch compare
    - exit "${unmeasured:-0}"
  artifacts:
    when: always
    paths: [perfwatch.html]
    reports:
      junit: perfwatch.xml

# Needs any python3. The Python of .python-version and the libraries are installed on first use.
BIN := .venv/bin
INSTALL := UV_SYSTEM_CERTS=1 $(BIN)/uv pip install --python $(BIN)/python \
	--compile-bytecode --constraints constraints.txt
IMAGES ?= trainer trainer-gpu airflow services
WORKERS ?= 2
# A file stays in one worker, so that its module fixtures are built once.
PARALLEL_PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

.PHONY: run test test-quick test-cluster test-scheduler test-pods lint images schema constraints

# DATA counts only on the command line: some machines have a variable of that name already.
run: .venv/installed
	@$(BIN)/trainshed demo $(if $(filter command,$(origin DATA)),--data "$$DATA")

test: .venv/installed-dev
	$(PARALLEL_PYTEST)

test-quick: .venv/installed-dev
	$(PARALLEL_PYTEST) --quick

# Both halves spend much of their time waiting for Airflow, so they run side by side.
test-cluster: .venv/installed-dev
	command -v chromium >/dev/null || tests/cluster/apt-install.sh chromium fonts-dejavu-core
	@$(MAKE) --jobs 2 --output-sync --no-print-directory test-scheduler test-pods

test-scheduler: .venv/installed-dev
	$(BIN)/pytest -m slow

test-pods: .venv/installed-dev
	tests/cluster/run.sh

# Ruff's cache misses that a new folder changes how another file's imports sort.
lint: .venv/installed-dev
	$(BIN)/ruff check --no-cache
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

images:
	tests/cluster/build-images.sh $(IMAGES)

SCHEMA := import json; from trainshed.project.definition import Project; \
	print(json.dumps(Project.model_json_schema(), indent=1))
schema: .venv/installed
	$(BIN)/python -c '$(SCHEMA)' > docs/project.schema.json

constraints: $(BIN)/uv
	UV_SYSTEM_CERTS=1 $(BIN)/uv pip compile --quiet --upgrade --no-header --no-annotate \
		--python $(BIN)/python --all-extras --group dev pyproject.toml \
		--output-file constraints.txt

# Rebuild a .venv whose interpreter is missing or has another version.
ifeq ($(filter $(shell cat .python-version).%,$(shell $(BIN)/python --version 2>/dev/null)),)
.PHONY: $(BIN)/pip
endif
$(BIN)/pip:
	@scripts/create-venv.sh

$(BIN)/uv: $(BIN)/pip
	@$(BIN)/pip install --quiet --disable-pip-version-check uv==0.14.1
	@touch $@

.venv/installed: pyproject.toml constraints.txt $(BIN)/uv
	@echo "Installing Airflow, TensorFlow and the rest into .venv. This takes a few minutes, once."
	@$(INSTALL) --editable '.[all]'
	@touch $@

.venv/installed-dev: .venv/installed
	@echo "Installing the tools for tests."
	@$(INSTALL) --quiet --group dev
	@touch $@

# Each target sets .venv up by itself. Only Python 3.11, make and a POSIX shell are needed.
PYTHON ?= python3.11
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# Tests and notebook kernels start `python` and `papermill` by name.
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Small runs are fastest, and repeatable, on one thread each.
export OMP_NUM_THREADS ?= 1
# The tests start dozens of processes, and each would compile the packages again.
unexport PYTHONDONTWRITEBYTECODE
# The site's tests are one group, so that it is built once. Every skip is listed with its reason.
PYTEST := $(BIN)/pytest -n 2 --dist loadgroup -rfEs

.PHONY: help setup reproduce publish book notebooks site test quick lint nbval format constraints
.NOTPARALLEL:

help: ## List the targets.
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile | expand -t 13

setup: $(READY) ## Install everything in .venv.

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(READY): pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[dev]"
	touch $@

# What the user typed reaches the command as text, whatever quotes or dollars it holds.
TEXTS := ITEMS OUT PROFILE DATASET ONLY SEEDS SETTINGS MINUTES WORKERS DEVICE DATA_DIR SLURM CAPTURE
SWITCHES := DRY_RUN FRESH NO_SITE NO_TRAIN WINOGRAD
$(foreach name,$(TEXTS),$(eval override export $(name) := $$(value $(name))))
flag = --$(shell echo $(1) | tr A-Z_ a-z-)
texts = $(foreach name,$(1),$(if $($(name)),$(call flag,$(name))="$$$(name)"))
switches = $(foreach name,$(SWITCHES),$(if $(filter-out 0,$($(name))),$(call flag,$(name))))

reproduce: $(READY) ## Train, export and show the papers' items, as in PROFILE=quick ITEMS="table3".
	@$(BIN)/python -m hnnbook reproduce "$$ITEMS" \
		$(call texts,$(filter-out ITEMS,$(TEXTS))) $(switches)

publish: $(READY) ## Add the records in OUT to the published ones, for `make book` to show.
	@$(BIN)/python -m hnnbook publish $(call texts,OUT)

book: notebooks site ## Execute the notebooks and build the site.

notebooks: $(READY) ## Renew the notebooks' outputs from the published records: all, or PAGES="train".
	$(BIN)/python -m hnnbook notebooks $(PAGES)

site: $(READY) ## Build book/_build/html from the notebooks as they are.
	$(BIN)/jupyter-book build book/ --all -W --keep-going

test: lint ## Run every check.
	$(PYTEST)
	$(MAKE) --no-print-directory nbval

quick: lint ## Run every check but the slow tests and nbval.
	$(PYTEST) -m "not slow"

lint: $(READY) ## Run ruff and mypy, and check that imports point one way.
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports --no-cache --no-logo

nbval: $(READY) ## Check that the notebooks still give their committed outputs.
	$(PYTEST) --dist loadscope --nbval --nbval-sanitize-with book/_tools/nbval.cfg book/*.ipynb

format: $(READY) ## Format the code and the notebooks.
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

constraints: ## Pin the versions that are now in .venv.
	{ echo "# The versions that are tested together, on Python 3.11. Written by make constraints."; \
	  $(BIN)/python -m pip freeze --exclude-editable | grep -Ev '^(nvidia|cuda|triton)'; } > constraints.txt

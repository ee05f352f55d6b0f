site_name: tfp_setflow
strict: true
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Jobs: [sets.md, tables.md, regression.md]
  - Interfaces: [command.md, api.md, tfp.md, serving.md]
  - Topics: [files.md, columns.md, rules.md, queries.md, privacy.md, machines.md, models.md]
  - Reference: [reference/estimators.md, reference/models.md, reference/callbacks.md, reference/functions.md, reference/bijectors.md]
  - Figures: [results.md, experiments.md, data.md]
  - development.md

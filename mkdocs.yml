site_name: stabviz
site_description: Which variables belong in a regression, and how surely

# Plain file names, so that the site also reads from a directory with no server. Only its search needs one.
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false # It would come from the network. Pygments colours the code instead.
  navigation_depth: 3
extra_css: [manual.css, code.css]

exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/site_hooks.py]
watch: [gallery, stabviz]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: ["docs/site_hooks.py:SharedDescriptions"]
            filters:
              - "!^_"
              # Internal members, and those that only the report reads.
              - "!^(find_columns|fingerprint|get_encoder|locked|of|predict_encoded|procedure|weighted_coefficients)$"
              - "!^(build_|describe_|report_|get_(design|settings|seed|cautions|inclusion_|resample_fits)|format_resamples|method_name|data_identity|has_verdicts|selection_record|baseline_comparison|resolve_penalty|named_penalties|find_substitutes|verdict_columns)"
            heading_level: 3
            inherited_members: true
            line_length: 80
            members_order: source
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - Worked examples: examples.md
      - Gallery: gallery.md
      - Inputs: inputs.md
      - Coming from R: r.md
  - Analyses:
      - Subset selection: vis.md
      - Coefficients, pairs and ranks: diagnostics.md
      - The lasso and wide data: lasso.md
      - Model averaging: bma.md
      - The adaptive fence: fence.md
      - Importance in any model: importance.md
      - Comparing predictions: compare.md
  - Sharing:
      - Reports and agreement: report.md
      - Embedding charts: embedding.md
  - Reference:
      - Methods and limits: methods.md
      - Glossary: glossary.md
      - Large problems: scale.md
      - API: api.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md

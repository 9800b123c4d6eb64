title: hnnlib
author: hnnlib contributors
copyright: "2026"
only_build_toc_files: true

# `make notebooks` executes them, through papermill.
execute:
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

sphinx:
  extra_extensions:
    - sphinx-mathjax-offline
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
  local_extensions:
    explorer_files: _tools
    settings_table: _tools
    source_links: _tools
    without_thebe: _tools
  config:
    autodoc_member_order: bysource
    autodoc_mock_imports: [lightning, torchmetrics, transformers]
    autodoc_typehints: none
    copybutton_exclude: .linenos, .gp, .go  # an example is copied without prompts and outputs
    default_role: code
    html_context:
      default_mode: auto  # the theme logs an error without one
    html_domain_indices: false
    html_theme_options:
      article_footer_items: [source-links]
      home_page_in_toc: true
      navbar_persistent: []  # the sidebar has a search box already
    html_use_index: false  # the theme never links to it
    myst_heading_anchors: 3
    templates_path: [_templates]

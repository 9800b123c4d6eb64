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
    settings_table: _tools
  config:
    autodoc_member_order: bysource
    autodoc_typehints: none
    default_role: code
    html_theme_options:
      home_page_in_toc: true
      navbar_persistent: []  # the sidebar has a search box already
    html_use_index: false  # the theme never links to it
    myst_heading_anchors: 3

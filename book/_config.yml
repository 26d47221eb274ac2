# Build with `corrteach book`, which runs the chapters and then hands them to Jupyter Book.
title: Correlated data in ecology and evolution
author: ""
copyright: ""
only_build_toc_files: true
exclude_patterns: [_extra]
execute:
  execute_notebooks: "off"
parse:
  myst_enable_extensions: [amsmath, dollarmath, linkify]
latex:
  use_jupyterbook_latex: false
sphinx:
  recursive_update: true
  config:
    extensions:  # Jupyter Book's own list also has Thebe, which runs code on a remote server
      - myst_nb
      - jupyter_book
      - sphinx-mathjax-offline
      - sphinx.ext.autodoc
      - sphinx.ext.githubpages
      - sphinx.ext.napoleon
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_external_toc
    add_module_names: false
    autodoc_member_order: bysource
    autodoc_preserve_defaults: true
    autodoc_typehints: none
    copybutton_selector: div.highlight:not(.cell *) pre  # in a chapter, each would be a stop for the Tab key
    default_role: literal  # docstrings mark code with single backticks
    language: en
    html_copy_source: false
    html_extra_path: [_extra]
    html_show_copyright: false
    # A summary fetches each page that it quotes, which a browser forbids on a site opened from disk.
    html_show_search_summary: false
    html_theme_options:
      footer_content_items: []
      navbar_persistent: []
      search_bar_text: Search the course
      use_download_button: false
      use_fullscreen_button: false
    mathjax3_config:  # or the Tab key stops at every formula
      options: {menuOptions: {settings: {inTabOrder: false}}}
    myst_dmath_double_inline: true
    myst_heading_anchors: 4
    myst_linkify_fuzzy_links: false  # or sd.e and fit.py would be taken for addresses
    napoleon_use_ivar: true
    nb_ipywidgets_js: {}
    toc_object_entries_show_parents: hide

# The contents of the site and of JupyterLab's opening page. `corrteach book` expands the patterns: a page
# is listed under the first that it matches, so a new chapter or page needs no entry here.
parts:
  - caption: The course
    chapters:
      - glob: chapters/0[1-4]_*.ipynb
  - caption: Companions
    chapters:
      - glob: chapters/[0-9]*.ipynb
  - caption: Manual
    chapters:
      - glob: book/own-data.md
      - glob: book/teaching.md
      - glob: book/grading.md
      - glob: book/from-r.md
      - glob: book/methods.md
      - glob: book/speed.md
      - glob: book/engine.md
      - glob: book/glossary.md
      - glob: book/api.md
      - glob: book/*.md

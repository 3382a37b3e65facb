site_name: monai_ppe
theme:
  name: material
  font: false
  features: [content.code.copy]
nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Task suitability: suitable.md
  - How-to:
      - Hospital workflow: hospital.md
      - Scheduled jobs: automation.md
      - PACS and DICOMweb: pacs.md
      - The features scheme: features.md
      - CT, MR and PET volumes: volumes.md
      - Training and deployment: server.md
      - MONAI transforms: transforms.md
  - Evaluation:
      - Security: security.md
      - Accuracy: accuracy.md
      - The two papers: papers.md
      - Speed: speed.md
  - Reference:
      - Commands: commands.md
      - Python API: api.md
      - Image preprocessing: images.md
      - Labels: labels.md
      - Exporting and splits: exporting.md
      - Results: results.md
      - Formats and limits: formats.md
      - Architecture: architecture.md
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_root_heading: true, show_root_full_path: false, show_source: false, docstring_options: {warnings: false}}

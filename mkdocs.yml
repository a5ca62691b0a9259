site_name: pydet
site_description: Fast object detection operators for PyTorch, and detectors built on them
use_directory_urls: false  # so that site/index.html also works without a server
hooks: [scripts/mkdocs_hooks.py]
watch: [README.md, pydet]

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, navigation.sections]

# `mkdocs build --strict` turns these warnings into errors.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # Only the source is read, so pydet does not have to be compiled.
            docstring_options:
              # One entry may describe several arguments, as in "epochs, minutes: ...".
              warn_missing_types: false
              warn_unknown_params: false
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            line_length: 90
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - install.md
  - Find objects:
      - predict.md
      - models.md
      - video.md
  - Train a detector:
      - training.md
      - datasets.md
      - evaluation.md
      - Detectors:
          - detectors.md
          - detectors/yolo.md
          - detectors/detr.md
          - detectors/faster-rcnn.md
          - detectors/fast-rcnn.md
          - detectors/r-cnn.md
          - detectors/sliding-windows.md
          - detectors/localizer.md
          - detectors/landmarks.md
  - Speed up your own code:
      - torchvision.md
      - operators.md
      - assignment.md
      - transformers.md
  - Deploy:
      - onnx.md
  - API reference:
      - reference/prediction.md
      - reference/training.md
      - reference/data.md
      - reference/detectors.md
      - reference/operators.md
      - reference/base-classes.md
  - Project:
      - benchmarks.md
      - architecture.md
      - cuda-testing.md
      - Contributing: contributing.md
      - Changelog: changelog.md
      - Licence: licence.md

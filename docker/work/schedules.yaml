# This directory is /work in the service's container. Put studies here, and list what to run on them, for example:
#
# schedules:
#   wing:
#     flow: watch
#     interval: 5 min
#     study: wing/study.yaml
schedules: {}

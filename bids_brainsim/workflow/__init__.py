"""The Nipype workflow and the steps that it runs."""

"""The promoter's passes and scheduler, and the audits."""

"""Messages to Slack, e-mail, phones and the like, through Apprise."""

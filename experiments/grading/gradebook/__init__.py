"""The outputs of `grade`: the spreadsheet, the file to import, feedback, and the class page."""

"""A projection of your own: every question and its answer in SQLite, replayed and then followed.

    python examples/sqlite_projection.py turns.db [IDLE_SECONDS]

The position is stored in the same transaction as the rows, so it can be stopped at any time.
"""

import sqlite3
import sys

from turnlog import Client, ConversationDeleted, QuestionAnswered, QuestionAsked

database = sqlite3.connect(sys.argv[1])
database.executescript("""
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS turns (conversation, number, question, answer, PRIMARY KEY (conversation, number));
    CREATE TABLE IF NOT EXISTS progress AS SELECT 'start' AS position;
""")
(start,) = database.execute("SELECT position FROM progress").fetchone()
idle = float(sys.argv[2]) if sys.argv[2:] else None

with Client() as client, client.subscribe(position=start, idle_timeout=idle) as deliveries:
    for event, position in deliveries:
        # An interrupted replay starts over, so each statement is safe to repeat.
        with database:
            match event:
                case QuestionAsked():
                    row = (event.conversation_id, event.number, event.text)
                    database.execute("INSERT OR IGNORE INTO turns VALUES (?, ?, ?, NULL)", row)
                case QuestionAnswered():
                    row = (event.text, event.conversation_id, event.question_number)
                    database.execute("UPDATE turns SET answer = ? WHERE conversation = ? AND number = ?", row)
                case ConversationDeleted():
                    database.execute("DELETE FROM turns WHERE conversation = ?", (event.conversation_id,))
            database.execute("UPDATE progress SET position = ?", (position,))

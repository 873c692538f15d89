"""What every command needs: its options, its connection, its log and its signals."""

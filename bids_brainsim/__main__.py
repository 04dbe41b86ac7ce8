from bids_brainsim.cli.main import main

raise SystemExit(main())
